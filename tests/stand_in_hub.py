"""A server on loopback that answers as much of the Hugging Face Hub's protocol as its client needs from us.

It is written from what the client sends and expects, and has not been compared with the real Hub.
"""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN, USER = "hf_stand_in", "ada"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.commits = {}  # by repository, then by hash: the files' bytes by name
        self.private = set()
        self.large_files = {}
        self.downloads = []
        self.refusal = None  # if set, the status and the error code of every answer
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def head(self, repository):
        return list(self.commits[repository])[-1]

    def files(self, repository):
        return self.commits[repository][self.head(repository)]

    def commit(self, repository, files):
        history = self.commits.setdefault(repository, {})
        history[hashlib.sha1(f"{repository}{len(history)}".encode()).hexdigest()] = files


class _Handler(BaseHTTPRequestHandler):
    def handle_request(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.is_owner = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if self.server.refusal:
            return self.refuse(*self.server.refusal)
        path = unquote(urlsplit(self.path).path)
        for pattern, method in ROUTES.items():
            if found := re.fullmatch(pattern.replace("REPO", "(?P<repository>[^/]+/[^/]+)"), path):
                name = found.groupdict().get("repository")
                if name and (name not in self.server.commits or (name in self.server.private and not self.is_owner)):
                    return self.refuse(401, "RepoNotFound")
                return method(self, *found.groups())
        return self.refuse(404, "NoSuchRoute")

    do_GET = do_HEAD = do_POST = do_PUT = handle_request

    def log_message(self, *arguments):
        pass

    def answer(self, content, status=200, headers=()):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def refuse(self, status, code):
        self.answer({"error": code}, status, {"X-Error-Code": code})

    def who(self):
        return self.answer({"name": USER}) if self.is_owner else self.refuse(401, "Unauthorized")

    def create(self):
        asked = json.loads(self.body)
        name = f"{asked['organization']}/{asked['name']}"
        if asked["organization"] != USER or not self.is_owner:
            return self.refuse(403, "Forbidden")
        exists = name in self.server.commits
        if not exists:
            self.server.commit(name, {})
            self.server.private |= {name} if asked.get("private") or asked.get("visibility") == "private" else set()
        return self.answer({"url": f"{self.server.address}/{name}"}, 409 if exists else 200)

    def info(self, repository):
        is_private = repository in self.server.private
        self.answer({"id": repository, "private": is_private, "sha": self.server.head(repository)})

    def tree(self, repository):
        files = self.server.files(repository)
        self.answer([{"type": "file", "path": name, "size": len(data), "oid": "0"} for name, data in files.items()])

    def choose_modes(self, repository):
        names = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {name: "lfs" if name.endswith((".npz", ".mp4")) else "regular" for name in names}
        self.answer({"files": [{"path": name, "uploadMode": modes[name], "shouldIgnore": False} for name in names]})

    def offer_uploads(self, repository):
        objects = json.loads(self.body)["objects"]
        offers = [{**x, "actions": {"upload": {"href": f"{self.server.address}/large/{x['oid']}"}}} for x in objects]
        self.answer({"transfer": "basic", "objects": offers})

    def take_large_file(self, digest):
        assert hashlib.sha256(self.body).hexdigest() == digest
        self.server.large_files[digest] = self.body
        self.answer({})

    def commit(self, repository):
        files = dict(self.server.files(repository))
        for line in map(json.loads, self.body.splitlines()):
            kind, value = line["key"], line["value"]
            if kind == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif kind == "lfsFile":
                files[value["path"]] = self.server.large_files[value["oid"]]
            elif kind == "deletedFile":
                del files[value["path"]]
        self.server.commit(repository, files)
        head = self.server.head(repository)
        self.answer({"commitOid": head, "commitUrl": f"{self.server.address}/{repository}/commit/{head}"})

    def download(self, repository, revision, name):
        revision = self.server.head(repository) if revision == "main" else revision
        if revision not in self.server.commits[repository]:
            return self.refuse(404, "RevisionNotFound")
        if (data := self.server.commits[repository][revision].get(name)) is None:
            return self.refuse(404, "EntryNotFound")
        self.server.downloads += [name] if self.command == "GET" else []
        return self.answer(data, headers={"X-Repo-Commit": revision, "ETag": f'"{hashlib.sha256(data).hexdigest()}"'})


ROUTES = {
    "/api/whoami-v2": _Handler.who,
    "/api/repos/create": _Handler.create,
    "/api/validate-yaml": lambda handler: handler.answer({"errors": [], "warnings": []}),
    "/api/models/REPO(?:/revision/main)?": _Handler.info,
    "/api/models/REPO/tree/main": _Handler.tree,
    "/api/models/REPO/preupload/main": _Handler.choose_modes,
    "/api/models/REPO/commit/main": _Handler.commit,
    "/REPO.git/info/lfs/objects/batch": _Handler.offer_uploads,
    "/large/(.+)": _Handler.take_large_file,
    "/REPO/resolve/([^/]+)/(.+)": _Handler.download,
}
