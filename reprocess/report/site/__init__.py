"""The static report: `index.html` and one directory beside it. It needs no server or network."""
