"""Many settings and seeds, each trained as an ordinary run, scheduled by Ray Tune."""
