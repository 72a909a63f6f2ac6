# Opens PostgreSQL and Redis to workers on other machines, and keeps the data in a folder that can be shared.
# Neither link is encrypted, so PRIVATE_ADDRESS must be on a trusted network or a VPN.

services:
  postgres:
    ports: ["${PRIVATE_ADDRESS:?set it in .env}:5432:5432"]
  redis:
    ports: ["${PRIVATE_ADDRESS:?set it in .env}:6379:6379"]
  api: &shared
    volumes: ["${SHARED_FOLDER:?set it in .env}:/data"]
  worker: *shared
  gpu-worker: *shared
