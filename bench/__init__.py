"""Judging: speed benchmarks, each beside its peers. Import the one you need; some peers are optional."""
