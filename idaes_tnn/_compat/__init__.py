"""Every use of another library's private names, by library. Each has a test in tests/_compat."""
