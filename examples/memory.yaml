# A config for the memory server, which keeps a knowledge graph. Use it so:
# actorcache proxy --config examples/memory.yaml -- mcp-server-memory
#
# The reads take the memory profile's check of the graph's file, so they show what another client's
# server has written. Any write changes that file. If this server is the only writer, add
# `profiles: false`: the tags below then keep all that a write has left alone.
ttl: 5m

# An answer has entities and every relation that touches one. `linked` names those relations' ends,
# because deleting an entity also takes its relations out of its neighbours' answers.
cacheable_tools:
  - name: read_graph
    tags: [graph]
  - name: open_nodes
    tags:
      - "entity:{names}"
      - "linked:{result.relations.from}"
      - "linked:{result.relations.to}"
  - name: search_nodes
    tags:
      - matches # New text can match any query; deleted text matters only where it was found.
      - "entity:{result.entities.name}"
      - "linked:{result.relations.from}"
      - "linked:{result.relations.to}"

writing_tools:
  - name: create_entities
    invalidates: [graph, matches, "entity:{entities.name}"]
  - name: add_observations
    invalidates: [graph, matches, "entity:{observations.entityName}"]
  - name: delete_observations
    invalidates: [graph, "entity:{deletions.entityName}"]
  - name: delete_entities
    invalidates: [graph, "entity:{entityNames}", "linked:{entityNames}"]
  - name: create_relations
    invalidates: [graph, "entity:{relations.from}", "entity:{relations.to}"]
  - name: delete_relations
    invalidates: [graph, "entity:{relations.from}", "entity:{relations.to}"]
