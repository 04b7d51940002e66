# A handler, or an import that may run one, can leave by longjmp before the abort. A message cannot.
# secret: f:arg0
# secret: g:arg0
# secret: h:arg0

function f
    cmp edi, 16
    ja 1f                                   #! branch
    ret
1:
    xor edi, edi
    call fail
endf

private fail
    push rax
    call notify
    call abort@PLT
endf

private notify
    jmp [rsi]
endf

function g
    cmp edi, 16
    ja 1f                                   #! branch
    ret
1:
    xor edi, edi
    call report_error@PLT
    ud2
endf

function h
    cmp edi, 16
    ja 1f
    ret
1:
    xor edi, edi
    call perror@PLT
    call abort@PLT
endf
