"""Losses: the classes that users build them from, and the forms in which a problem evaluates them."""
