"""Everything that is checked and worked out before a campaign's first mutant."""
