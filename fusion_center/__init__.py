"""The fusion center. It knows only what arrived as bytes: it spools them, then aligns and separates."""
