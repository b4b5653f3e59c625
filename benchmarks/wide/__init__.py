"""Every feature through each interface, ranked by its distance from a peer or a limit."""
