"""From the graph that Dynamo hands over to one graph of both passes, on symbolic sizes."""
