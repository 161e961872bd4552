"""What each source tensor becomes. Recipes see names and shapes, and never a file's data."""
