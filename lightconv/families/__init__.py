"""The built-in recipes, and what each model family needs beside its weights."""
