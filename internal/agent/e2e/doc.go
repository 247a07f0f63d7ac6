// Package e2e tests hutch agent with the real agents, and a mock in place of their models.
// The agents are hundreds of megabytes, so only make test-agents runs these tests.
package e2e
