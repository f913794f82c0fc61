module fissile/go-env

go 1.21
