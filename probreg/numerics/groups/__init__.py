"""Group columns Z, which are eliminated first.

Arrays by level end in the levels' axis. As columns of a matrix, a grouping's effects stand term
by term.
"""
