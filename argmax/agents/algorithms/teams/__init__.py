"""VDN and QMIX: the players of a parallel game learn from the value of their team."""
