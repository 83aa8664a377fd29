"""What stores on servers share: stored names, key documents, words, and what their indexes answer."""
