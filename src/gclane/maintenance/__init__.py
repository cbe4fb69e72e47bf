"""What a gc is: inspect, plan, act. Knows no queue."""
