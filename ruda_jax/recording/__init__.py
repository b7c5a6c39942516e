"""Filming a person while they look at dots: the page, its server and the folder that they fill."""
