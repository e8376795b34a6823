"""What happens to a request around its endpoint: checks, bodies, pages, errors and OpenAPI."""
