"""Work on one repository that several kinds of job share."""
