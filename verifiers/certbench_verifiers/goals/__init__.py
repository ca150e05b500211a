"""Questions in the form that bounds and searches work on."""
