"""Lost work: listing it, and bringing it back."""
