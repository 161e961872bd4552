"""Files on servers, read by ranges. Nothing here is loaded for a local source."""
