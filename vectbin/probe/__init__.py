"""Tests on this CPU the three rules on which masked and gathered accesses rest."""
