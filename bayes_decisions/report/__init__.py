"""The HTML report. Each ``*_view.py`` turns a result into plain text and numbers; the templates hold the sentences."""
