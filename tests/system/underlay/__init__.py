"""The underlay drivers on live nodes, with a leaf that learns their routes."""
