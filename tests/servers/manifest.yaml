# An Airbyte source that asks for ten days, one after another.
version: 6.0.0
type: DeclarativeSource
check: { type: CheckStream, stream_names: [t] }
concurrency_level: { type: ConcurrencyLevel, default_concurrency: 2 }
spec:
  type: Spec
  connection_specification: { type: object, additionalProperties: true }
streams:
  - type: DeclarativeStream
    name: t
    primary_key: id
    schema_loader:
      type: InlineSchemaLoader
      schema:
        type: object
        properties: { id: { type: integer }, day: { type: string, format: date } }
    retriever:
      type: SimpleRetriever
      requester: { type: HttpRequester, url_base: "{{ config.url }}", path: /list }
      record_selector:
        type: RecordSelector
        extractor: { type: DpathExtractor, field_path: [] }
    incremental_sync:
      type: DatetimeBasedCursor
      cursor_field: day
      datetime_format: "%Y-%m-%d"
      start_datetime: "2026-03-01"
      end_datetime: "2026-03-10"
      step: P1D
      cursor_granularity: P1D
      start_time_option: { type: RequestOption, field_name: from, inject_into: request_parameter }
      end_time_option: { type: RequestOption, field_name: until, inject_into: request_parameter }
