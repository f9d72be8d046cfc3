mod model;
mod random_graph;
mod searches;
