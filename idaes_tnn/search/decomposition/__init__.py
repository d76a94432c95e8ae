"""Solves a problem by parts, where few rows couple them: branch and price, bounded by cuts."""
