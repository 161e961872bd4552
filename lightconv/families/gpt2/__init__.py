"""OpenAI's GPT-2."""
