"""Detach: a borrower gets its own copy of all that it borrows."""
