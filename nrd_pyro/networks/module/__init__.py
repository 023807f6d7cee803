"""Any torch module, with NRD on its Linear and Conv layers."""
