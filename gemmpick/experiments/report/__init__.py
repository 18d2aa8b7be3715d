"""The HTML report: `stored` or `live` gathers the findings, and `page` writes them."""
