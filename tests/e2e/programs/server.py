"""An inference server on loopback that keeps every request's output. It prints its port, and SIGTERM stops it."""

import http.server

import torch

WIDTH = 1024
ROWS = 64

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, WIDTH))
torch.empty(96 << 20, dtype=torch.uint8)  # a spike at the start, as when a checkpoint is loaded
answers = []


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        with torch.no_grad():
            batch = torch.full((ROWS, 256), float(len(answers)))
            scores = model(batch)  # leaks
        answers.append(scores)
        body = repr(scores.sum().item()).encode()
        del batch
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
