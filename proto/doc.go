// Package proto holds the messages and the gRPC service with which ranks find each other.
package proto

//go:generate go run -C generate . .. rendezvous.proto
