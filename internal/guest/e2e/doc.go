// Package e2e tests the guest in real containers, by speaking its protocol as a host does.
package e2e
