"""What a notebook shows. Nothing here needs IPython, and nothing from a sandbox reaches the page as markup."""
