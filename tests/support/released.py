"""What `clickmask connect --label Cat --label Dog` wrote into a project in release 0.1.0."""

RELEASED_CONFIG = """\
<View>
  <Image name="image" value="$image" zoom="true" zoomControl="true" />
  <Labels name="label" toName="image">
    <Label value="Cat" background="#248ff2" />
    <Label value="Dog" background="#f22453" />
  </Labels>
  <Brush name="mask" toName="image" smart="false" />
  <KeyPoint name="point" toName="image" smartOnly="true" />
  <KeyPoint name="exclude" toName="image" smartOnly="true" />
  <Rectangle name="box" toName="image" smartOnly="true" />
  <Style>.lsf-toolbar__smart div:nth-child(2) .lsf-tool_smart .lsf-tool__icon { color: red; }</Style>
</View>
"""
RELEASED_INSTRUCTIONS = """\
<h3>Before your first click</h3>
<ol>
<li>Switch on <b>Auto-Annotation</b> in the bottom bar.</li>
<li>In the editor's settings (the sliders in the bottom bar), switch on
<b>Keep label selected after creating a region</b>.</li>
</ol>
<h3>For each object</h3>
<ol>
<li>Pick the purple point or rectangle tool under <b>Auto-Detect</b> in the toolbar, then a label.</li>
<li>Click the object, or drag a box around it.</li>
<li>Click what is missing. Alt-click what is too much, or click it with the red point tool.
Inside a box or a mask, hold Ctrl too.</li>
<li>Accept with the tick in the bottom bar.</li>
</ol>
"""
