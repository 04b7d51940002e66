"""The cost of hardening the table ciphers of real libraries."""
