"""Documents and tables as text, HTML, Markdown and LaTeX."""
