"""A server on loopback that answers as much of W&B's protocol as its client needs to log a run and to resume it.

It is written from what the client sends and expects, and has not been compared with the real service.
"""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class WandbServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.runs = {}  # by id: the fields that the client has set
        self.history = []  # the lines of metrics, as JSON
        self.bodies = []  # of every request
        self.other_hosts = []  # that the client asked for, with this server as its proxy
        self.stream_status = 200  # the answer to an upload of lines
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.other_hosts.append(self.path)
        self.answer({}, 403)

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        self.server.bodies.append(body)
        if self.path.endswith("/graphql"):
            asked = json.loads(body)
            return self.answer({"data": self.query(asked["query"], asked.get("variables") or {})})
        if not self.path.endswith("/file_stream"):
            return self.answer({})
        if self.server.stream_status == 200 and (lines := json.loads(body).get("files", {}).get("wandb-history.jsonl")):
            self.server.history += lines["content"]
        return self.answer({}, self.server.stream_status)

    do_PUT = do_POST

    def query(self, text, variables):
        server = self.server
        if "upsertBucket" in text:
            name = variables.get("name") or variables["id"]
            run = server.runs.setdefault(name, {})
            run |= {field: value for field, value in variables.items() if value is not None}
            project = {"name": run["project"], "entity": {"name": "ada"}}
            return {"upsertBucket": {"bucket": {"id": name, "name": name, "project": project}}}
        if "RunResumeStatus" in text and variables["name"] in server.runs:
            counts = {"historyLineCount": len(server.history), "eventsLineCount": 0, "logLineCount": 0}
            tails = {"historyTail": json.dumps(server.history[-1:]), "eventsTail": "[]", "summaryMetrics": "{}"}
            run = {"id": variables["name"], "config": "{}", "wandbConfig": '{"t": 1}'}
            return {"model": {"bucket": run | counts | tails}}
        if "query Run(" in text or "RunHistoryKeys" in text:
            steps = {"lastStep": json.loads(server.history[-1])["_step"]} if server.history else None
            return {"project": {"run": {"name": variables["name"], "state": "running", "historyKeys": steps}}}
        if "createRunFiles" in text:
            files = [{"name": name, "uploadUrl": f"{server.address}/upload"} for name in variables["files"]]
            return {"createRunFiles": {"runID": "0", "uploadHeaders": [], "files": files}}
        return {"viewer": {"id": "0", "entity": "ada", "username": "ada", "flags": "{}", "teams": {"edges": []}}}

    def answer(self, content, status=200):
        data = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", len(data))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass
