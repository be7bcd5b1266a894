"""As much of the Hub's HTTP interface as the real client needs to push and pull, on loopback."""

import base64
import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "a" * 40


class LocalHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.private, self.files, self.requests = f"http://127.0.0.1:{self.server_port}", {}, {}, []


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        self.server.requests.append(self.path)

    def answer(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))

    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization']}/{asked['name']}"
            existed = name in hub.private
            hub.private.setdefault(name, asked.get("private") or asked.get("visibility") == "private")
            return self.answer({"url": f"{hub.url}/{name}"}, 409 if existed else 200)
        if "/preupload/" in self.path:
            files = json.loads(body)["files"]
            return self.answer({"files": [x | {"uploadMode": "regular", "shouldIgnore": False} for x in files]})
        if found := re.fullmatch(r"/api/models/(.+)/commit/main", self.path):
            added = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            hub.files[found[1]] = {file["path"]: base64.b64decode(file["content"]) for file in added}
            return self.answer({"commitUrl": f"{hub.url}/{found[1]}/commit/{COMMIT}", "commitOid": COMMIT})
        return self.answer({})

    def do_GET(self):
        hub, parts = self.server, self.path.split("?")[0].removeprefix("/api/models").split("/")[1:]
        name, files = "/".join(parts[:2]), hub.files.get("/".join(parts[:2]), {})
        if name not in hub.private:
            return self.answer({}, 404, X_Error_Code="RepoNotFound")
        if parts[2:3] == ["tree"]:
            return self.answer(
                [{"type": "file", "path": x, "size": len(files[x]), "oid": oid(files[x])} for x in files]
            )
        if parts[2:3] != ["resolve"]:
            return self.answer({"id": name, "sha": COMMIT, "private": hub.private[name]})
        if (content := files.get("/".join(parts[4:]))) is None:
            return self.answer({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=COMMIT)
        return self.answer(content, ETag=oid(content), X_Repo_Commit=COMMIT)

    do_HEAD = do_GET


def oid(content):
    return hashlib.sha1(content).hexdigest()
