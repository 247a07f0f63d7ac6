package mcptools_test

import (
	"context"
	"fmt"
	"log"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch-sandbox/hutch"
	"github.com/hutch-sandbox/hutch/mcptools"
)

// An agent in the same process lists the tools for its model, and makes the calls that the
// model asks for.
func Example() {
	ctx := context.Background()
	box, err := hutch.Open(ctx, hutch.Config{Image: "python:3.13"})
	if err != nil {
		log.Fatal(err)
	}
	defer box.Close()

	server := mcp.NewServer(&mcp.Implementation{Name: "tools"}, nil)
	mcptools.Add(server, box, mcptools.Options{})
	near, far := mcp.NewInMemoryTransports()
	go server.Run(ctx, far)
	tools, err := mcp.NewClient(&mcp.Implementation{Name: "my-agent"}, nil).Connect(ctx, near, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer tools.Close()

	for tool, err := range tools.Tools(ctx, nil) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(tool.Name, tool.Description, tool.InputSchema)
	}
	res, err := tools.CallTool(ctx, &mcp.CallToolParams{Name: "run", Arguments: map[string]any{"command": "python3 --version"}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(res.Content[0].(*mcp.TextContent).Text)
}
