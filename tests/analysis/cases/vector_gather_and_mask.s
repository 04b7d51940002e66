# A secret vector index or mask is a site.
# secret: f:arg0[:]

function f
    vmovdqu32 zmm16, [rdi]
    kxnorw k1, k0, k0
    vpgatherdd zmm1{k1}, [r8 + zmm16 * 4]   #! load
    vptestmd k2, zmm16, zmm16
    vmovdqu32 [rsi]{k2}, zmm2               #! store mask
    ret
endf
