"""Files on servers, read by ranges through fsspec. Nothing here is loaded for a local source."""
