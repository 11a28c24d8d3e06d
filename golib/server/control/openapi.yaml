openapi: 3.1.0
info:
  title: DeltaBox
  version: "1"
  description: >-
    The routes that `deltabox serve` has beside E2B's. Sandboxes, snapshots and templates are made through E2B's routes.
    A *target* is the id of a checkpoint, or a snapshot or a template as a create names it.
servers:
  - url: http://127.0.0.1:3000
security:
  - key: []
  - bearer: []
paths:
  /sandboxes/{sandbox}/checkpoints:
    parameters: [$ref: "#/components/parameters/sandbox"]
    post:
      operationId: checkpoint
      summary: Keeps the sandbox's files and processes in memory
      description: >-
        It costs less than a snapshot, since nothing is written to disk. It lasts until it is deleted, its sandbox is
        killed, or the server stops. Any sandbox can roll back to it.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                name: { type: string, maxLength: 1024, description: A label for the tree. }
      responses:
        "201":
          description: It has been taken, and the sandbox runs on.
          content:
            application/json:
              schema:
                type: object
                required: [checkpointID]
                properties:
                  checkpointID: { type: string }
        default: { $ref: "#/components/responses/error" }
  /sandboxes/{sandbox}/checkpoints/{checkpoint}:
    parameters:
      - $ref: "#/components/parameters/sandbox"
      - { name: checkpoint, in: path, required: true, schema: { type: string } }
    delete:
      operationId: release
      summary: Gives up one of the sandbox's checkpoints
      responses:
        "204": { description: It has gone. Its descendants stay usable. }
        default: { $ref: "#/components/responses/error" }
  /sandboxes/{sandbox}/rollback:
    parameters: [$ref: "#/components/parameters/sandbox"]
    post:
      operationId: rollback
      summary: Moves the sandbox, in place, to a target
      description: >-
        It keeps its id, token, timeout, network and limits. Requests in flight and open streams end with an error.
        After a failure the sandbox is as it was.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [to]
              properties:
                to: { type: string, minLength: 1, description: A target. }
                memory: { type: boolean, default: true, description: "False gives the files alone, with nothing running." }
      responses:
        "204": { description: It is in that state. }
        default: { $ref: "#/components/responses/error" }
  /sandboxes/{sandbox}/diff:
    parameters: [$ref: "#/components/parameters/sandbox"]
    get:
      operationId: diff
      summary: Says what has changed in /home/user, as git would see it
      parameters:
        - name: since
          in: query
          description: A target. The default is what the sandbox, or the one that it was forked from, was created from.
          schema: { type: string }
      responses:
        "200":
          description: The changes, sorted by path.
          content:
            application/json:
              schema:
                type: object
                required: [changes, patch]
                properties:
                  changes:
                    type: array
                    items:
                      type: object
                      required: [path, status]
                      properties:
                        path: { type: string, description: Relative to /home/user. }
                        status: { enum: [added, modified, removed] }
                  patch: { type: string, description: What `git apply` takes. It has binary files too. }
        default: { $ref: "#/components/responses/error" }
  /tree:
    get:
      operationId: tree
      summary: Lists the checkpoints, snapshots, built templates and sandboxes, each with the one that it grew from
      responses:
        "200":
          description: The nodes, oldest first.
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  required: [id, kind, createdAt]
                  properties:
                    id: { type: string, description: "A sandbox's id, or else a target." }
                    kind: { enum: [checkpoint, snapshot, template, sandbox] }
                    parent: { type: string, description: The id of its nearest ancestor in this list. }
                    name: { type: string }
                    sandboxID: { type: string, description: The sandbox that it was taken of. }
                    createdAt: { type: string, format: date-time }
        default: { $ref: "#/components/responses/error" }
  /health:
    get:
      operationId: health
      summary: Says that the server is answering
      security: []
      responses:
        "200":
          description: It is.
          content:
            application/json:
              schema:
                type: object
                required: [status]
                properties:
                  status: { const: ok }
        default: { $ref: "#/components/responses/error" }
  /metrics:
    get:
      operationId: metrics
      summary: Gives the metrics, for Prometheus
      responses:
        "200":
          description: Prometheus's text format.
          content:
            text/plain: { schema: { type: string } }
        default: { $ref: "#/components/responses/error" }
  /openapi.yaml:
    get:
      operationId: describe
      summary: Gives this description
      responses:
        "200":
          description: OpenAPI 3.1.
          content:
            application/yaml: { schema: { type: string } }
        default: { $ref: "#/components/responses/error" }
components:
  securitySchemes:
    key: { type: apiKey, in: header, name: X-API-Key }
    bearer: { type: http, scheme: bearer }
  parameters:
    sandbox: { name: sandbox, in: path, required: true, schema: { type: string } }
  responses:
    error:
      description: >-
        400 is a bad request, 401 a missing key, 403 a request from a web page, 404 an unknown sandbox or target, 409 a
        paused sandbox, 413 a request or a diff that is too large, 422 a process that no checkpoint can keep, 429 a limit
        of the server's, 501 something that is not supported, and 507 a limit of the sandbox's or of the host's.
      content:
        application/json:
          schema:
            type: object
            required: [code, message]
            properties:
              code: { type: integer, description: The status again. }
              message: { type: string }
