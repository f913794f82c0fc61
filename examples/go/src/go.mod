module example.com/uuid

go 1.21

require github.com/google/uuid v1.6.0
