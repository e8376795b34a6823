"""Extensions of uvicorn and uvloop. Only this package depends on their internals."""
