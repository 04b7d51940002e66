from tools import benchmark, cpu


def test_refuses_a_cpu_without_avx512(monkeypatch, capsys):
    monkeypatch.setattr(cpu, "has_avx512", lambda: False)
    assert benchmark.main([]) == 2
    printed = capsys.readouterr()
    assert "lacks AVX-512" in printed.err
    assert not printed.out


def test_table_has_the_cpu_each_ratio_and_their_geometric_mean():
    timings = [benchmark.Timing("one", "aes", 10, 20), benchmark.Timing("two", "des", 50, 400)]
    lines = benchmark.markdown("Some CPU", timings).splitlines()
    assert "Some CPU" in lines[0]
    assert lines[-3:] == [
        "| one | aes | 10.0 | 20.0 | 2.00 |",
        "| two | des | 50.0 | 400.0 | 8.00 |",
        "| Geometric mean | | | | 4.00 |",
    ]
