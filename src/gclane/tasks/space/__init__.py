"""Space: every way to get space back, from all the kinds of job."""
