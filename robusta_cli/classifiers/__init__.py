"""The kinds of classifier, and how each is trained."""
