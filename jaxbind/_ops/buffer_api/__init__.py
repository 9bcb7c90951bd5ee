"""The API of JAXbind 1.3: host functions that write into the arrays they are given."""
