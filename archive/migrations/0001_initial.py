import uuid

import django.db.models.deletion
import django.db.models.functions.comparison
import django.db.models.functions.datetime
import django.utils.timezone
import pgtrigger.compiler
import pgtrigger.migrations
from django.db import migrations, models

import archive.models.requests
import lineage.db.deletion
import lineage.db.operations
import lineage.fields
import lineage.triggers


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        ('lineage', '0001_initial'),
    ]

    operations = [
        migrations.CreateModel(
            name='Checkpoint',
            fields=[
                ('size', models.BigIntegerField(primary_key=True, serialize=False)),
                ('created_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('note', models.TextField()),
                ('public_key', models.CharField(help_text='Only a reminder: trust comes from the key file.')),
            ],
            options={
                'default_permissions': (),
            },
        ),
        migrations.CreateModel(
            name='ChoreRun',
            fields=[
                ('name', models.CharField(primary_key=True, serialize=False)),
                ('started_at', models.DateTimeField()),
                ('finished_at', models.DateTimeField(blank=True, null=True)),
                ('succeeded_at', models.DateTimeField(blank=True, null=True)),
                ('done', models.PositiveBigIntegerField(default=0, help_text='How many things it dealt with.')),
                ('error', models.TextField(blank=True)),
            ],
            options={
                'ordering': ['name'],
                'default_permissions': ('view',),
            },
        ),
        migrations.CreateModel(
            name='Disposal',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('organization_id', models.UUIDField()),
                ('owner', models.UUIDField(db_index=True)),
                ('ground', models.CharField(choices=[('erasure', 'Erasure'), ('expiry', 'Expiry'), ('deletion', 'Deletion'), ('intended', 'It was done on purpose, outside Muniment'), ('restore', 'It was lost when a backup was restored'), ('incident', 'It was investigated as an incident')])),
                ('by', models.CharField(blank=True, help_text='Who signed it off.')),
                ('at', models.DateTimeField(default=django.utils.timezone.now)),
                ('note', models.TextField()),
            ],
            options={
                'default_permissions': (),
            },
        ),
        migrations.CreateModel(
            name='ErasedThread',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('thread_id', models.UUIDField()),
                ('hash', lineage.fields.DigestField()),
            ],
            options={
                'default_permissions': (),
            },
        ),
        migrations.CreateModel(
            name='Finding',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('kind', models.CharField(choices=[('altered', 'Altered'), ('missing', 'Missing'), ('planted', 'Planted'), ('rolled back', 'Rolled back'), ('unguarded', 'Unguarded'), ('not yet sealed', 'Not yet sealed')])),
                ('problem', models.CharField()),
                ('first', models.CharField(help_text='The first thing that has this problem.')),
                ('count', models.BigIntegerField(default=1)),
                ('organization_id', models.UUIDField(blank=True, null=True)),
                ('owner', models.UUIDField(blank=True, null=True)),
                ('excusable', models.BooleanField(default=False, help_text='An officer may sign it off.')),
            ],
            options={
                'ordering': ['id'],
                'default_permissions': (),
            },
        ),
        migrations.CreateModel(
            name='Hold',
            fields=[
                ('id', models.UUIDField(default=uuid.uuid7, editable=False, primary_key=True, serialize=False)),
                ('reason', lineage.fields.EscapedTextField()),
                ('owner', models.CharField(help_text='Who answers for it.')),
                ('placed_by', models.CharField()),
                ('placed_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('released_by', models.CharField(blank=True, db_default='')),
                ('released_at', models.DateTimeField(blank=True, null=True)),
                ('release_reason', lineage.fields.EscapedTextField(blank=True, db_default='')),
            ],
            options={
                'ordering': ['placed_at'],
                'abstract': False,
            },
        ),
        migrations.CreateModel(
            name='Leaf',
            fields=[
                ('index', models.BigIntegerField(primary_key=True, serialize=False)),
                ('sealed_at', models.DateTimeField()),
                ('record', models.UUIDField(help_text="The record's id. A number is padded with zeros.")),
                ('organization_id', models.UUIDField()),
                ('owner', models.UUIDField(help_text='The thread, subject or organization that it lasts with.')),
                ('version', models.SmallIntegerField(help_text='Of the list of fields that was sealed.')),
                ('late', models.BooleanField(help_text='It claims a time at which it would have been sealed.')),
                ('kind', models.CharField()),
                ('commitment', lineage.fields.DigestField(help_text='SHA-256 of the salt and the sealed bytes.')),
                ('nodes', models.BinaryField(help_text='The roots of the subtrees that end here, lowest first.')),
            ],
            options={
                'verbose_name_plural': 'leaves',
                'default_permissions': (),
            },
        ),
        migrations.CreateModel(
            name='Notice',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('kind', models.CharField(choices=[('subject', 'Subject'), ('thread', 'Thread')])),
                ('key', models.CharField()),
            ],
            options={
                'default_permissions': (),
            },
        ),
        migrations.CreateModel(
            name='PayloadExpiry',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('through', models.PositiveIntegerField()),
            ],
            options={
                'default_permissions': (),
            },
        ),
        migrations.CreateModel(
            name='Reason',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('kind', models.CharField(choices=[('request', 'Request'), ('extension', 'Extension'), ('refusal', 'Refusal')])),
                ('text', lineage.fields.EscapedTextField()),
                ('by', models.CharField()),
                ('at', models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                'ordering': ['id'],
                'default_permissions': (),
            },
        ),
        migrations.CreateModel(
            name='Receipt',
            fields=[
                ('id', models.UUIDField(editable=False, primary_key=True, serialize=False)),
                ('issued_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('scope', models.CharField(choices=[('subject', 'A subject'), ('thread', 'One thread')])),
                ('ground', models.CharField(choices=[('request', 'The person asked for it'), ('not_needed', 'The data is no longer needed'), ('consent_withdrawn', 'Consent was withdrawn'), ('objection', 'The person objected to the processing'), ('unlawful', 'The processing was unlawful'), ('legal_obligation', 'The law requires the erasure'), ('child', 'The data was collected from a child')])),
                ('received_on', models.DateField()),
                ('requested_by', models.CharField()),
                ('approved_by', models.CharField()),
                ('counts', models.JSONField(help_text='What was erased, by kind.')),
                ('providers', models.JSONField(help_text='How many calls each provider had received.')),
                ('exports', models.JSONField(help_text='Who had taken a copy, when and why.')),
                ('store', models.CharField(help_text='The archive that was checked.')),
                ('out_of_reach', models.JSONField(help_text='Where copies may remain.')),
            ],
            options={
                'ordering': ['-issued_at'],
            },
        ),
        migrations.CreateModel(
            name='Restriction',
            fields=[
                ('id', models.UUIDField(default=uuid.uuid7, editable=False, primary_key=True, serialize=False)),
                ('reason', lineage.fields.EscapedTextField()),
                ('owner', models.CharField(help_text='Who answers for it.')),
                ('placed_by', models.CharField()),
                ('placed_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('released_by', models.CharField(blank=True, db_default='')),
                ('released_at', models.DateTimeField(blank=True, null=True)),
                ('release_reason', lineage.fields.EscapedTextField(blank=True, db_default='')),
            ],
            options={
                'ordering': ['placed_at'],
                'abstract': False,
            },
        ),
        migrations.CreateModel(
            name='RightsRequest',
            fields=[
                ('id', models.UUIDField(default=uuid.uuid7, editable=False, primary_key=True, serialize=False)),
                ('kind', models.CharField(choices=[('erasure', 'Erasure'), ('access', 'Access')], default='erasure')),
                ('subject_id', models.UUIDField(blank=True, db_index=True, null=True)),
                ('thread_id', models.UUIDField(blank=True, help_text='Empty for a whole subject.', null=True)),
                ('subject_hash', lineage.fields.DigestField(blank=True, db_index=True, null=True)),
                ('thread_hash', lineage.fields.DigestField(blank=True, db_index=True, null=True)),
                ('ground', models.CharField(choices=[('request', 'The person asked for it'), ('not_needed', 'The data is no longer needed'), ('consent_withdrawn', 'Consent was withdrawn'), ('objection', 'The person objected to the processing'), ('unlawful', 'The processing was unlawful'), ('legal_obligation', 'The law requires the erasure'), ('child', 'The data was collected from a child')], default='request')),
                ('received_on', models.DateField(default=archive.models.requests.get_current_date)),
                ('requested_by', models.CharField()),
                ('requested_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('reapplied', models.BooleanField(default=False, help_text='Run again on a restored backup.')),
                ('status', models.CharField(choices=[('waiting', 'Awaiting a decision'), ('running', 'In progress'), ('held', 'Stopped by a hold'), ('completed', 'Completed'), ('refused', 'Refused')], default='waiting')),
                ('due_on', models.DateField()),
                ('needs_second_person', models.BooleanField(default=False)),
                ('approved_by', models.CharField(blank=True)),
                ('refusal', models.CharField(blank=True, choices=[('legal_claims', 'The data is needed for legal claims'), ('legal_obligation', 'The law requires keeping the data'), ('public_interest', 'Public health, archiving or research'), ('expression', 'Freedom of expression and information'), ('unfounded', 'The request is unfounded or excessive'), ('unverified', "The person's identity could not be confirmed"), ('withdrawn', 'The request was withdrawn')])),
                ('refused_by', models.CharField(blank=True)),
                ('closed_at', models.DateTimeField(blank=True, null=True)),
                ('counts', models.JSONField(blank=True, default=dict, help_text='What has gone so far, by kind.')),
                ('providers', models.JSONField(blank=True, default=dict, help_text='Calls, by provider.')),
                ('waiting_for', models.JSONField(blank=True, default=list, help_text='The ids of holds.')),
                ('error', models.TextField(blank=True, help_text='Why the last try did not finish.')),
            ],
            options={
                'verbose_name': 'request',
                'ordering': ['due_on', 'requested_at'],
            },
        ),
        migrations.CreateModel(
            name='Schedule',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('payload_days', models.PositiveIntegerField(blank=True, default=90, help_text='Days after a call until its archived request goes. The text stays in the rows.', null=True)),
                ('text_days', models.PositiveIntegerField(blank=True, help_text="Days after a thread's last activity until its text goes and leaves stubs.", null=True)),
                ('stub_days', models.PositiveIntegerField(blank=True, help_text="Days after a thread's last activity until its stubs go too.", null=True)),
                ('signed_by', models.CharField()),
                ('signed_at', models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                'verbose_name': 'retention schedule',
                'ordering': ['-id'],
            },
        ),
        migrations.CreateModel(
            name='Stub',
            fields=[
                ('id', models.UUIDField(help_text="The call's id.", primary_key=True, serialize=False)),
                ('thread_id', models.UUIDField()),
                ('thread_key', models.CharField()),
                ('idle_since', models.DateTimeField()),
                ('number', models.PositiveIntegerField()),
                ('created_at', models.DateTimeField()),
                ('purpose', models.CharField(choices=[('conversation', 'Conversation'), ('summary', 'Summary'), ('replay', 'Replay')])),
                ('api', models.CharField()),
                ('provider', models.CharField()),
                ('model', lineage.fields.EscapedTextField(blank=True)),
                ('fingerprint', lineage.fields.DigestField()),
                ('digest', lineage.fields.DigestField()),
                ('assembly_revision', models.CharField(blank=True)),
                ('prompt_version', models.CharField(blank=True)),
                ('context_window', models.PositiveIntegerField(blank=True, null=True)),
                ('estimated_tokens', models.PositiveIntegerField(blank=True, null=True)),
                ('status', models.CharField(choices=[('sent', 'Sent'), ('ok', 'OK'), ('error', 'Error'), ('timeout', 'Timeout'), ('incomplete', 'Incomplete')])),
                ('model_reported', lineage.fields.EscapedTextField(blank=True)),
                ('response_id', lineage.fields.EscapedTextField(blank=True)),
                ('input_tokens', models.PositiveBigIntegerField(blank=True, null=True)),
                ('output_tokens', models.PositiveBigIntegerField(blank=True, null=True)),
                ('cache_read_tokens', models.PositiveBigIntegerField(blank=True, null=True)),
                ('cache_write_tokens', models.PositiveBigIntegerField(blank=True, null=True)),
                ('latency_ms', models.PositiveBigIntegerField(blank=True, null=True)),
            ],
        ),
        migrations.CreateModel(
            name='Sweep',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('organization_id', models.UUIDField()),
                ('subject_id', models.UUIDField(db_index=True)),
                ('thread_id', models.UUIDField(db_index=True)),
                ('store', models.UUIDField()),
                ('queued_at', models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ('cleared_at', models.DateTimeField(blank=True, null=True)),
            ],
            options={
                'default_permissions': (),
            },
        ),
        migrations.CreateModel(
            name='Verification',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('started_at', models.DateTimeField()),
                ('finished_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('leaves', models.BigIntegerField()),
                ('calls', models.BigIntegerField()),
                ('objects_read', models.BigIntegerField()),
                ('unlisted', models.BigIntegerField(help_text='Damage beyond the findings that were kept.')),
            ],
            options={
                'verbose_name': 'seals',
                'verbose_name_plural': 'seals',
                'get_latest_by': 'id',
                'default_permissions': (),
            },
        ),
        migrations.CreateModel(
            name='GuardedMessage',
            fields=[
            ],
            options={
                'proxy': True,
                'default_permissions': (),
                'indexes': [],
                'constraints': [],
            },
            bases=('lineage.message',),
        ),
        migrations.CreateModel(
            name='GuardedSubject',
            fields=[
            ],
            options={
                'proxy': True,
                'default_permissions': (),
                'indexes': [],
                'constraints': [],
            },
            bases=('lineage.subject',),
        ),
        migrations.CreateModel(
            name='GuardedThread',
            fields=[
            ],
            options={
                'proxy': True,
                'default_permissions': (),
                'indexes': [],
                'constraints': [],
            },
            bases=('lineage.thread',),
        ),
        migrations.CreateModel(
            name='Access',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('at', models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ('by', models.CharField()),
                ('action', models.CharField(choices=[('read', 'Read'), ('search', 'Search'), ('export', 'Export'), ('replay', 'Replay'), ('erase', 'Erase')])),
                ('purpose', models.CharField(choices=[('application', "The application's own use"), ('support', 'Answering a customer'), ('dispute', 'A dispute or complaint'), ('rights', 'A request about personal data'), ('legal', 'A legal obligation'), ('audit', 'An audit'), ('quality', 'Quality review')])),
                ('subject_id', models.UUIDField(blank=True, db_index=True, null=True)),
                ('thread_id', models.UUIDField(blank=True, null=True)),
                ('call_id', models.UUIDField(blank=True, null=True)),
                ('organization', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.PROTECT, related_name='+', to='lineage.organization')),
            ],
            options={
                'verbose_name': 'access log entry',
                'verbose_name_plural': 'access log',
                'default_permissions': (),
            },
        ),
        migrations.CreateModel(
            name='ApprovalRule',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('second_person', models.BooleanField()),
                ('set_by', models.CharField()),
                ('set_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('organization', models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='approval_rules', to='lineage.organization')),
            ],
            options={
                'ordering': ['-id'],
            },
        ),
        migrations.AddField(
            model_name='hold',
            name='organization',
            field=models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='%(class)ss', to='lineage.organization'),
        ),
        migrations.AddField(
            model_name='hold',
            name='subject',
            field=lineage.fields.OwnerForeignKey(blank=True, db_constraint=False, null=True, on_delete=lineage.db.deletion.cascade_in_sql, related_name='%(class)ss', to='lineage.subject'),
        ),
        migrations.AddField(
            model_name='hold',
            name='thread',
            field=lineage.fields.OwnerForeignKey(blank=True, db_constraint=False, null=True, on_delete=lineage.db.deletion.cascade_in_sql, related_name='%(class)ss', to='lineage.thread'),
        ),
        migrations.CreateModel(
            name='Salt',
            fields=[
                ('leaf', models.OneToOneField(db_constraint=False, on_delete=django.db.models.deletion.DO_NOTHING, primary_key=True, related_name='salt', serialize=False, to='archive.leaf')),
                ('value', lineage.fields.DigestField()),
            ],
            options={
                'default_permissions': (),
            },
        ),
        migrations.AddField(
            model_name='payloadexpiry',
            name='thread',
            field=lineage.fields.OwnerForeignKey(db_constraint=False, db_index=False, on_delete=lineage.db.deletion.cascade_in_sql, related_name='+', to='lineage.thread'),
        ),
        migrations.AddField(
            model_name='reason',
            name='subject',
            field=lineage.fields.OwnerForeignKey(blank=True, db_constraint=False, null=True, on_delete=lineage.db.deletion.cascade_in_sql, related_name='+', to='lineage.subject'),
        ),
        migrations.AddField(
            model_name='reason',
            name='thread',
            field=lineage.fields.OwnerForeignKey(blank=True, db_constraint=False, null=True, on_delete=lineage.db.deletion.cascade_in_sql, related_name='+', to='lineage.thread'),
        ),
        migrations.AddField(
            model_name='receipt',
            name='organization',
            field=models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='receipts', to='lineage.organization'),
        ),
        migrations.AddField(
            model_name='restriction',
            name='organization',
            field=models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='%(class)ss', to='lineage.organization'),
        ),
        migrations.AddField(
            model_name='restriction',
            name='subject',
            field=lineage.fields.OwnerForeignKey(blank=True, db_constraint=False, null=True, on_delete=lineage.db.deletion.cascade_in_sql, related_name='%(class)ss', to='lineage.subject'),
        ),
        migrations.AddField(
            model_name='restriction',
            name='thread',
            field=lineage.fields.OwnerForeignKey(blank=True, db_constraint=False, null=True, on_delete=lineage.db.deletion.cascade_in_sql, related_name='%(class)ss', to='lineage.thread'),
        ),
        migrations.AddField(
            model_name='rightsrequest',
            name='organization',
            field=models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.PROTECT, related_name='requests', to='lineage.organization'),
        ),
        migrations.AddField(
            model_name='receipt',
            name='erasure',
            field=models.OneToOneField(on_delete=django.db.models.deletion.PROTECT, related_name='receipt', to='archive.rightsrequest'),
        ),
        migrations.AddField(
            model_name='reason',
            name='request',
            field=models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='reasons', to='archive.rightsrequest'),
        ),
        migrations.AddField(
            model_name='notice',
            name='erasure',
            field=models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='notices', to='archive.rightsrequest'),
        ),
        migrations.AddField(
            model_name='erasedthread',
            name='erasure',
            field=models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.PROTECT, related_name='threads', to='archive.rightsrequest'),
        ),
        migrations.AddField(
            model_name='schedule',
            name='organization',
            field=models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name='schedules', to='lineage.organization'),
        ),
        migrations.AddField(
            model_name='stub',
            name='organization',
            field=models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.PROTECT, related_name='stubs', to='lineage.organization'),
        ),
        migrations.AddField(
            model_name='stub',
            name='subject',
            field=lineage.fields.OwnerForeignKey(db_constraint=False, on_delete=lineage.db.deletion.cascade_in_sql, related_name='stubs', to='lineage.subject'),
        ),
        migrations.AddField(
            model_name='finding',
            name='verification',
            field=lineage.fields.ReferenceForeignKey(db_constraint=False, db_index=False, on_delete=django.db.models.deletion.DO_NOTHING, related_name='findings', to='archive.verification'),
        ),
        migrations.AddField(
            model_name='salt',
            name='stub',
            field=lineage.fields.OwnerForeignKey(blank=True, db_constraint=False, db_index=False, null=True, on_delete=lineage.db.deletion.cascade_in_sql, related_name='+', to='archive.stub'),
        ),
        migrations.AddField(
            model_name='salt',
            name='subject',
            field=lineage.fields.OwnerForeignKey(blank=True, db_constraint=False, db_index=False, null=True, on_delete=lineage.db.deletion.cascade_in_sql, related_name='+', to='lineage.subject'),
        ),
        migrations.AddField(
            model_name='salt',
            name='thread',
            field=lineage.fields.OwnerForeignKey(blank=True, db_constraint=False, db_index=False, null=True, on_delete=lineage.db.deletion.cascade_in_sql, related_name='+', to='lineage.thread'),
        ),
        lineage.db.operations.BatchOperation(
            pgtrigger.migrations.AddTrigger(
                model_name='checkpoint',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF true THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows never change'; END IF; RETURN NEW;", hash='c769208dc62cc6739508cb77f1f39bc5d6cd8a95', operation='UPDATE', pgid='pgtrigger_frozen_6f2ea', table='archive_checkpoint', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='checkpoint',
                trigger=pgtrigger.compiler.Trigger(name='no_delete', sql=lineage.triggers.RuleSql(condition='WHEN (true)', func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows are never deleted';", hash='b63ea6663fca646db7b5574359b96cd07d4b138b', operation='DELETE', pgid='pgtrigger_no_delete_5bc76', table='archive_checkpoint', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='checkpoint',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='83c80bb03e5744bd5fc47658369ad6dc6f4619b7', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_7b131', table='archive_checkpoint', when='BEFORE')),
            ),
            migrations.AddIndex(
                model_name='disposal',
                index=models.Index(condition=models.Q(('by', ''), _negated=True), fields=['at'], name='sign_offs'),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='disposal',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF true THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows never change'; END IF; RETURN NEW;", hash='042c175a5942134f53ea9fd87ec2710631e6ac3c', operation='UPDATE', pgid='pgtrigger_frozen_d5a8f', table='archive_disposal', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='disposal',
                trigger=pgtrigger.compiler.Trigger(name='no_delete', sql=lineage.triggers.RuleSql(condition='WHEN (true)', func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows are never deleted';", hash='bc17bb01eae9ebf63d607cb18332d447d661007c', operation='DELETE', pgid='pgtrigger_no_delete_9dbc5', table='archive_disposal', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='disposal',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='db7eefe250590478731872a9711f4d0c112669e8', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_3ff0c', table='archive_disposal', when='BEFORE')),
            ),
            migrations.AddIndex(
                model_name='leaf',
                index=models.Index(fields=['kind', 'record'], name='leaves_by_record'),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='leaf',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF true THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows never change'; END IF; RETURN NEW;", hash='3f5c8814f764cb28b2fd6508e5aeabf1e59767c6', operation='UPDATE', pgid='pgtrigger_frozen_a729a', table='archive_leaf', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='leaf',
                trigger=pgtrigger.compiler.Trigger(name='no_delete', sql=lineage.triggers.RuleSql(condition='WHEN (true)', func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows are never deleted';", hash='a00b36e92b60182786eae2fb036aaef05b488c1e', operation='DELETE', pgid='pgtrigger_no_delete_32888', table='archive_leaf', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='leaf',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='187d90b64f848a51e18de93b9405da91c55b77ab', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_087eb', table='archive_leaf', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='sweep',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF to_jsonb(NEW) - '{cleared_at}'::text[] <> to_jsonb(OLD) - '{cleared_at}'::text[] THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': only cleared_at may change'; END IF; RETURN NEW;", hash='33587357a5e41c5c2dde944bb666adb8ed0dcd97', operation='UPDATE', pgid='pgtrigger_frozen_015cd', table='archive_sweep', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='sweep',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='3896d66b0e28ce5eb465665f5d4806d8141daf4b', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_c2f5b', table='archive_sweep', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='verification',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF true THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows never change'; END IF; RETURN NEW;", hash='93dbec9c23b665ce0fed7e55d51725e6a06b95d4', operation='UPDATE', pgid='pgtrigger_frozen_52f46', table='archive_verification', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='verification',
                trigger=pgtrigger.compiler.Trigger(name='no_delete', sql=lineage.triggers.RuleSql(condition='WHEN (true)', func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows are never deleted';", hash='eb7847696196149672f558af8b02d828833fd213', operation='DELETE', pgid='pgtrigger_no_delete_b4494', table='archive_verification', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='verification',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='7b20cdbf3c3bcac764b854c2d1dc5a606f49e2a3', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_c9f08', table='archive_verification', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='guardedmessage',
                trigger=pgtrigger.compiler.Trigger(name='under_hold_never_changes', sql=lineage.triggers.RuleSql(declare='DECLARE thread record;', func="\n    FOR thread IN SELECT held, subject_id FROM lineage_thread\n        WHERE id = ANY (ARRAY(SELECT DISTINCT thread_id FROM former)) FOR NO KEY UPDATE\n    LOOP\n        IF thread.held OR (SELECT held FROM lineage_subject WHERE id = thread.subject_id FOR SHARE)\n        THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its thread is on hold'; END IF;\n    END LOOP;\n    RETURN NULL;\n", hash='fae6b463a19e08c8b326c0e1e876c4990067e636', level='STATEMENT', operation='UPDATE', pgid='pgtrigger_under_hold_never_changes_15ac4', referencing='REFERENCING OLD TABLE AS former ', table='lineage_message', when='AFTER')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='guardedmessage',
                trigger=pgtrigger.compiler.Trigger(name='under_hold_stays', sql=lineage.triggers.RuleSql(declare='DECLARE thread record;', func="\n    FOR thread IN SELECT held, subject_id FROM lineage_thread\n        WHERE id = ANY (ARRAY(SELECT DISTINCT thread_id FROM former)) FOR NO KEY UPDATE\n    LOOP\n        IF thread.held OR (SELECT held FROM lineage_subject WHERE id = thread.subject_id FOR SHARE)\n        THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its thread is on hold'; END IF;\n    END LOOP;\n    RETURN NULL;\n", hash='3d1707191d9f52545a332965e474f0949588d006', level='STATEMENT', operation='DELETE', pgid='pgtrigger_under_hold_stays_c0ea8', referencing='REFERENCING OLD TABLE AS former ', table='lineage_message', when='AFTER')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='guardedsubject',
                trigger=pgtrigger.compiler.Trigger(name='protection_is_released_not_cleared', sql=lineage.triggers.RuleSql(condition='WHEN (OLD.held > NEW.held OR OLD.restricted > NEW.restricted OR OLD.erasing > NEW.erasing)', func="\n            IF OLD.held > NEW.held AND EXISTS (\n                SELECT FROM archive_hold WHERE subject_id = OLD.id AND released_at IS NULL)\n            THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is on hold until the hold is released'; END IF;\n            IF OLD.restricted > NEW.restricted AND EXISTS (\n                SELECT FROM archive_restriction WHERE subject_id = OLD.id AND released_at IS NULL)\n            THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is restricted until the restriction is released'; END IF;\n            IF OLD.erasing > NEW.erasing AND EXISTS (\n                SELECT FROM archive_rightsrequest\n                WHERE coalesce(thread_id, subject_id) = OLD.id AND status = 'running')\n            THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is being erased'; END IF;\n            RETURN NEW;\n        ", hash='8a73304ddf1e244d4b3c141ffb33b7710cbf5aa5', operation='UPDATE', pgid='pgtrigger_protection_is_released_not_cleared_33e82', table='lineage_subject', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='guardedthread',
                trigger=pgtrigger.compiler.Trigger(name='protection_is_released_not_cleared', sql=lineage.triggers.RuleSql(condition='WHEN (OLD.held > NEW.held OR OLD.restricted > NEW.restricted OR OLD.erasing > NEW.erasing)', func="\n            IF OLD.held > NEW.held AND EXISTS (\n                SELECT FROM archive_hold WHERE thread_id IN (OLD.id, OLD.parent_id) AND released_at IS NULL)\n            THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is on hold until the hold is released'; END IF;\n            IF OLD.restricted > NEW.restricted AND EXISTS (\n                SELECT FROM archive_restriction WHERE thread_id IN (OLD.id, OLD.parent_id) AND released_at IS NULL)\n            THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is restricted until the restriction is released'; END IF;\n            IF OLD.erasing > NEW.erasing AND EXISTS (\n                SELECT FROM archive_rightsrequest\n                WHERE coalesce(thread_id, subject_id) = OLD.id AND status = 'running')\n            THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is being erased'; END IF;\n            RETURN NEW;\n        ", hash='f458c5e210e36230071d84596c9593e298b25efe', operation='UPDATE', pgid='pgtrigger_protection_is_released_not_cleared_b3fb5', table='lineage_thread', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='guardedthread',
                trigger=pgtrigger.compiler.Trigger(name='protected_like_its_parent', sql=lineage.triggers.RuleSql(condition='WHEN (NEW.parent_id IS NOT NULL)', declare='DECLARE parent record;', func='\n                    SELECT held, restricted, erasing INTO parent\n                    FROM lineage_thread WHERE id = NEW.parent_id FOR SHARE;\n                    IF FOUND THEN\n                        NEW.held := parent.held;\n                        NEW.restricted := parent.restricted;\n                        NEW.erasing := parent.erasing;\n                    END IF;\n                    RETURN NEW;\n                ', hash='e177f6d15facc343d576197d15466eb55df3e7a3', operation='INSERT', pgid='pgtrigger_protected_like_its_parent_b69b1', table='lineage_thread', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='guardedthread',
                trigger=pgtrigger.compiler.Trigger(name='takes_its_payloads', sql=lineage.triggers.RuleSql(func='\n                    INSERT INTO archive_sweep (organization_id, subject_id, thread_id, store)\n                    SELECT DISTINCT OLD.organization_id, OLD.subject_id, OLD.id, store\n                    FROM lineage_attempt\n                    WHERE thread_id = OLD.id AND store IS NOT NULL AND number > coalesce(\n                        (SELECT through FROM archive_payloadexpiry WHERE thread_id = OLD.id), 0);\n                    RETURN OLD;\n                ', hash='e6c5f7c158324bee6748cfa9f72a641c6db2ff69', operation='DELETE', pgid='pgtrigger_takes_its_payloads_6df2a', table='lineage_thread', when='BEFORE')),
            ),
            migrations.AddIndex(
                model_name='access',
                index=models.Index(fields=['organization', 'at'], name='access_by_time'),
            ),
            migrations.AddIndex(
                model_name='access',
                index=models.Index(condition=models.Q(('by', 'application'), _negated=True), fields=['by', 'at'], name='access_by_person'),
            ),
            migrations.AddIndex(
                model_name='access',
                index=models.Index(condition=models.Q(('purpose', 'application'), _negated=True), fields=['purpose', 'at'], name='access_by_purpose'),
            ),
            migrations.AddIndex(
                model_name='access',
                index=models.Index(condition=models.Q(('action', 'read'), _negated=True), fields=['action', 'at'], name='access_by_action'),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='access',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF true THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows never change'; END IF; RETURN NEW;", hash='30582343310508e6f08f6d8ab4f38510f47fd6c4', operation='UPDATE', pgid='pgtrigger_frozen_7c10c', table='archive_access', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='access',
                trigger=pgtrigger.compiler.Trigger(name='no_delete', sql=lineage.triggers.RuleSql(condition='WHEN (true)', func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows are never deleted';", hash='138837d99acc2205ceba3337c3cfdcf78a3c46ac', operation='DELETE', pgid='pgtrigger_no_delete_c3f6f', table='archive_access', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='access',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='3df1a93b9bc48c5f85fd85228e815eb9b071a659', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_55ae6', table='archive_access', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='approvalrule',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF true THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows never change'; END IF; RETURN NEW;", hash='eb104409688fa733ae7ce8cf45dd546b6b1742c1', operation='UPDATE', pgid='pgtrigger_frozen_60316', table='archive_approvalrule', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='approvalrule',
                trigger=pgtrigger.compiler.Trigger(name='no_delete', sql=lineage.triggers.RuleSql(condition='WHEN (true)', func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows are never deleted';", hash='d5265f619e20ab3935bf60bf5200653774143e09', operation='DELETE', pgid='pgtrigger_no_delete_e2dd2', table='archive_approvalrule', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='approvalrule',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='92991fb3a549a2c6320b345b45f4c45b1528f422', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_4753e', table='archive_approvalrule', when='BEFORE')),
            ),
            migrations.AddConstraint(
                model_name='hold',
                constraint=lineage.fields.CascadeConstraint(field='subject', name='hold_goes_with_subject'),
            ),
            migrations.AddConstraint(
                model_name='hold',
                constraint=lineage.fields.CascadeConstraint(field='thread', name='hold_goes_with_thread'),
            ),
            migrations.AddConstraint(
                model_name='hold',
                constraint=models.CheckConstraint(condition=models.Q(('subject', None), ('thread', None), _connector='XOR'), name='hold_has_one_target'),
            ),
            migrations.AddConstraint(
                model_name='hold',
                constraint=models.CheckConstraint(condition=models.Q(('released_at', None), models.Q(('released_by', ''), _negated=True), _connector='XOR'), name='hold_release_is_signed'),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='hold',
                trigger=pgtrigger.compiler.Trigger(name='sets_held', sql=lineage.triggers.RuleSql(func='\n                PERFORM FROM lineage_subject WHERE id = NEW.subject_id FOR NO KEY UPDATE;\n                UPDATE lineage_subject\n                SET held = EXISTS (SELECT FROM archive_hold WHERE released_at IS NULL AND subject_id = NEW.subject_id)\n                WHERE id = NEW.subject_id;\n\n                PERFORM FROM lineage_thread WHERE id = NEW.thread_id FOR NO KEY UPDATE;\n                WITH RECURSIVE family AS (\n                    SELECT NEW.thread_id AS id UNION ALL\n                    SELECT side.id FROM family, lineage_thread side WHERE parent_id = family.id\n                )\n                UPDATE lineage_thread SET held = EXISTS (SELECT FROM archive_hold WHERE released_at IS NULL AND thread_id = NEW.thread_id)\n                WHERE id = ANY (ARRAY(SELECT id FROM family));\n                RETURN NULL;\n            ', hash='8378c274f7d2bdc4849b1ff6da6b6b31f663bace', operation='INSERT OR UPDATE', pgid='pgtrigger_sets_held_1e335', table='archive_hold', when='AFTER')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='hold',
                trigger=pgtrigger.compiler.Trigger(name='released_once', sql=lineage.triggers.RuleSql(condition='WHEN (OLD.released_at IS NOT NULL)', func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it has been released already';", hash='4476717894ed111afd5b7cde362f0c025a62cdba', operation='UPDATE', pgid='pgtrigger_released_once_40e9d', table='archive_hold', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='hold',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF to_jsonb(NEW) - '{released_by,released_at,release_reason}'::text[] <> to_jsonb(OLD) - '{released_by,released_at,release_reason}'::text[] THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': only released_by, released_at, release_reason may change'; END IF; RETURN NEW;", hash='29eaff154f47a0d1754969e9e3fb3ec6c65dac0f', operation='UPDATE', pgid='pgtrigger_frozen_0f9cf', table='archive_hold', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='hold',
                trigger=pgtrigger.compiler.Trigger(name='deleted_with_its_target', sql=lineage.triggers.RuleSql(func="\n                IF EXISTS (SELECT FROM lineage_subject WHERE id = OLD.subject_id)\n                OR EXISTS (SELECT FROM lineage_thread WHERE id = OLD.thread_id)\n                THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is released, and deleted only with what it was on'; END IF;\n                RETURN NULL;\n            ", hash='5bb66cca8656a9c282492ab567b03aa02e6a6b71', operation='DELETE', pgid='pgtrigger_deleted_with_its_target_5c4ed', table='archive_hold', when='AFTER')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='hold',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='a7efff24513f38acd49031bba00be990a16a16e9', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_ff90b', table='archive_hold', when='BEFORE')),
            ),
            migrations.AddConstraint(
                model_name='payloadexpiry',
                constraint=models.UniqueConstraint(fields=('thread',), name='one_payload_expiry_each'),
            ),
            migrations.AddConstraint(
                model_name='payloadexpiry',
                constraint=lineage.fields.CascadeConstraint(field='thread', name='payload_expiry_goes_with_thread'),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='payloadexpiry',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF to_jsonb(NEW) - '{through}'::text[] <> to_jsonb(OLD) - '{through}'::text[] THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': only through may change'; END IF; RETURN NEW;", hash='52d89bb2066813f362efb16978f7e432d0c049f0', operation='UPDATE', pgid='pgtrigger_frozen_5919a', table='archive_payloadexpiry', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='payloadexpiry',
                trigger=pgtrigger.compiler.Trigger(name='deleted_with_thread', sql=lineage.triggers.RuleSql(func='\n            IF EXISTS (\n                SELECT FROM "lineage_thread"\n                WHERE "id"\n                    = ANY (ARRAY(SELECT DISTINCT "thread_id" FROM gone))\n            ) THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || \': its rows are deleted only with their whole thread\'; END IF;\n            RETURN NULL;\n        ', hash='4f0157c25a560fafb0557f6c0a4cb882d23804fd', level='STATEMENT', operation='DELETE', pgid='pgtrigger_deleted_with_thread_bae11', referencing='REFERENCING OLD TABLE AS gone ', table='archive_payloadexpiry', when='AFTER')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='payloadexpiry',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='feadab95237f86331a8aa4af60a877ae63b8ea05', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_3c3f4', table='archive_payloadexpiry', when='BEFORE')),
            ),
            migrations.AddConstraint(
                model_name='restriction',
                constraint=lineage.fields.CascadeConstraint(field='subject', name='restriction_goes_with_subject'),
            ),
            migrations.AddConstraint(
                model_name='restriction',
                constraint=lineage.fields.CascadeConstraint(field='thread', name='restriction_goes_with_thread'),
            ),
            migrations.AddConstraint(
                model_name='restriction',
                constraint=models.CheckConstraint(condition=models.Q(('subject', None), ('thread', None), _connector='XOR'), name='restriction_has_one_target'),
            ),
            migrations.AddConstraint(
                model_name='restriction',
                constraint=models.CheckConstraint(condition=models.Q(('released_at', None), models.Q(('released_by', ''), _negated=True), _connector='XOR'), name='restriction_release_is_signed'),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='restriction',
                trigger=pgtrigger.compiler.Trigger(name='sets_restricted', sql=lineage.triggers.RuleSql(func='\n                PERFORM FROM lineage_subject WHERE id = NEW.subject_id FOR NO KEY UPDATE;\n                UPDATE lineage_subject\n                SET restricted = EXISTS (SELECT FROM archive_restriction WHERE released_at IS NULL AND subject_id = NEW.subject_id)\n                WHERE id = NEW.subject_id;\n\n                PERFORM FROM lineage_thread WHERE id = NEW.thread_id FOR NO KEY UPDATE;\n                WITH RECURSIVE family AS (\n                    SELECT NEW.thread_id AS id UNION ALL\n                    SELECT side.id FROM family, lineage_thread side WHERE parent_id = family.id\n                )\n                UPDATE lineage_thread SET restricted = EXISTS (SELECT FROM archive_restriction WHERE released_at IS NULL AND thread_id = NEW.thread_id)\n                WHERE id = ANY (ARRAY(SELECT id FROM family));\n                RETURN NULL;\n            ', hash='b1a4794506075a72d877a3280d068881baf3bb12', operation='INSERT OR UPDATE', pgid='pgtrigger_sets_restricted_6ccfe', table='archive_restriction', when='AFTER')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='restriction',
                trigger=pgtrigger.compiler.Trigger(name='released_once', sql=lineage.triggers.RuleSql(condition='WHEN (OLD.released_at IS NOT NULL)', func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it has been released already';", hash='86687f7aa83ee3783fd529d2eeb86f92ec88ac9c', operation='UPDATE', pgid='pgtrigger_released_once_c5e34', table='archive_restriction', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='restriction',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF to_jsonb(NEW) - '{released_by,released_at,release_reason}'::text[] <> to_jsonb(OLD) - '{released_by,released_at,release_reason}'::text[] THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': only released_by, released_at, release_reason may change'; END IF; RETURN NEW;", hash='fdb5ebce14f3d34477feb67153c5e849924baa4b', operation='UPDATE', pgid='pgtrigger_frozen_3d2de', table='archive_restriction', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='restriction',
                trigger=pgtrigger.compiler.Trigger(name='deleted_with_its_target', sql=lineage.triggers.RuleSql(func="\n                IF EXISTS (SELECT FROM lineage_subject WHERE id = OLD.subject_id)\n                OR EXISTS (SELECT FROM lineage_thread WHERE id = OLD.thread_id)\n                THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is released, and deleted only with what it was on'; END IF;\n                RETURN NULL;\n            ", hash='fa13b384f8f3b1cd28c44cc3bd314d3e855e7d64', operation='DELETE', pgid='pgtrigger_deleted_with_its_target_7ee90', table='archive_restriction', when='AFTER')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='restriction',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='27935c7690bea55a528afbe796c40ecaf2984b26', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_b7420', table='archive_restriction', when='BEFORE')),
            ),
            migrations.AddIndex(
                model_name='rightsrequest',
                index=models.Index(fields=['organization', 'due_on'], name='requests_by_due_date'),
            ),
            migrations.AddConstraint(
                model_name='rightsrequest',
                constraint=models.UniqueConstraint(django.db.models.functions.comparison.Coalesce('thread_id', 'subject_id'), models.F('kind'), condition=models.Q(('status__in', ['waiting', 'running', 'held'])), name='one_open_request_each'),
            ),
            migrations.AddConstraint(
                model_name='rightsrequest',
                constraint=models.CheckConstraint(condition=models.Q(('status__in', ['waiting', 'refused']), models.Q(models.Q(('approved_by', ''), _negated=True), models.Q(('needs_second_person', False), models.Q(('approved_by__iexact', models.F('requested_by')), _negated=True), _connector='OR')), _connector='OR'), name='request_is_approved'),
            ),
            migrations.AddConstraint(
                model_name='rightsrequest',
                constraint=models.CheckConstraint(condition=models.Q(('kind', 'erasure'), models.Q(('status__in', ['running', 'held']), _negated=True), _connector='OR'), name='only_an_erasure_runs'),
            ),
            migrations.AddConstraint(
                model_name='rightsrequest',
                constraint=models.CheckConstraint(condition=models.Q(models.Q(('status', 'refused'), _negated=True), models.Q(models.Q(('refusal', ''), _negated=True), models.Q(('refused_by', ''), _negated=True)), _connector='OR'), name='refusal_is_explained'),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='rightsrequest',
                trigger=pgtrigger.compiler.Trigger(name='closed_once', sql=lineage.triggers.RuleSql(condition="WHEN (OLD.status IN ('completed', 'refused'))", func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': a closed request never changes';", hash='a064b15d75957fdddecc920b47b5326bca58d437', operation='UPDATE', pgid='pgtrigger_closed_once_b5118', table='archive_rightsrequest', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='rightsrequest',
                trigger=pgtrigger.compiler.Trigger(name='second_person_stays_needed', sql=lineage.triggers.RuleSql(condition='WHEN (OLD.needs_second_person > NEW.needs_second_person)', func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': the request needs a second person';", hash='9c454703e8f539ff0d601cfe6891261735b64618', operation='UPDATE', pgid='pgtrigger_second_person_stays_needed_073d1', table='archive_rightsrequest', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='rightsrequest',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF to_jsonb(NEW) - '{status,due_on,needs_second_person,approved_by,refusal,refused_by,closed_at,counts,providers,waiting_for,error}'::text[] <> to_jsonb(OLD) - '{status,due_on,needs_second_person,approved_by,refusal,refused_by,closed_at,counts,providers,waiting_for,error}'::text[] THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': only status, due_on, needs_second_person, approved_by, refusal, refused_by, closed_at, counts, providers, waiting_for, error may change'; END IF; RETURN NEW;", hash='325b5e0300364a9ff898886e10b777e8d4a4e827', operation='UPDATE', pgid='pgtrigger_frozen_ff05d', table='archive_rightsrequest', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='rightsrequest',
                trigger=pgtrigger.compiler.Trigger(name='no_delete', sql=lineage.triggers.RuleSql(condition='WHEN (true)', func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows are never deleted';", hash='b9ff508e39247e6949b6aa3dd90fb25b00ae3397', operation='DELETE', pgid='pgtrigger_no_delete_aa773', table='archive_rightsrequest', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='rightsrequest',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='3652265c4f1bbe9e1c34b31569e2cc3e09a39a4d', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_1d91f', table='archive_rightsrequest', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='receipt',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF true THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows never change'; END IF; RETURN NEW;", hash='8847db52bfb5ab335380084e6d318952e368978e', operation='UPDATE', pgid='pgtrigger_frozen_78aa6', table='archive_receipt', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='receipt',
                trigger=pgtrigger.compiler.Trigger(name='no_delete', sql=lineage.triggers.RuleSql(condition='WHEN (true)', func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows are never deleted';", hash='2149571a67149988e13d5c8e095fa7bd0e5c59f1', operation='DELETE', pgid='pgtrigger_no_delete_1d684', table='archive_receipt', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='receipt',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='37aa7e766f24e6e9a732f694f1562303a0699360', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_0555e', table='archive_receipt', when='BEFORE')),
            ),
            migrations.AddConstraint(
                model_name='reason',
                constraint=lineage.fields.CascadeConstraint(field='subject', name='reason_goes_with_subject'),
            ),
            migrations.AddConstraint(
                model_name='reason',
                constraint=lineage.fields.CascadeConstraint(field='thread', name='reason_goes_with_thread'),
            ),
            migrations.AddConstraint(
                model_name='reason',
                constraint=models.CheckConstraint(condition=models.Q(('subject', None), ('thread', None), _negated=True), name='reason_has_an_owner'),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='reason',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF true THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows never change'; END IF; RETURN NEW;", hash='fb623f85349677649492248cf9c0e3c688422605', operation='UPDATE', pgid='pgtrigger_frozen_58250', table='archive_reason', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='reason',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='fd2d876f287ecfecb0f80f6bcff9b1d1759f4e0e', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_e9b5f', table='archive_reason', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='notice',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF true THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows never change'; END IF; RETURN NEW;", hash='f01d6d98e92f2cb71312642708793a72945f841c', operation='UPDATE', pgid='pgtrigger_frozen_8a13c', table='archive_notice', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='notice',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='13f55ef9d02a40991e61f62f3b56ed23c37aa3a3', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_013d3', table='archive_notice', when='BEFORE')),
            ),
            migrations.AddConstraint(
                model_name='erasedthread',
                constraint=models.UniqueConstraint(fields=('erasure', 'thread_id'), name='thread_is_erased_once'),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='erasedthread',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF true THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows never change'; END IF; RETURN NEW;", hash='b0a699d7dab1d1aa9be59f32d2463c7e51a33f0e', operation='UPDATE', pgid='pgtrigger_frozen_0f899', table='archive_erasedthread', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='erasedthread',
                trigger=pgtrigger.compiler.Trigger(name='no_delete', sql=lineage.triggers.RuleSql(condition='WHEN (true)', func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows are never deleted';", hash='61e1f9b63848b0772e723e96df6d6f73cb949229', operation='DELETE', pgid='pgtrigger_no_delete_c3dba', table='archive_erasedthread', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='erasedthread',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='c01f3d85200a919fe03d1f0d96dfd7ea2a2997a6', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_9ff57', table='archive_erasedthread', when='BEFORE')),
            ),
            migrations.AddConstraint(
                model_name='schedule',
                constraint=models.CheckConstraint(condition=models.Q(('signed_by', ''), _negated=True), name='schedule_is_signed'),
            ),
            migrations.AddConstraint(
                model_name='schedule',
                constraint=models.CheckConstraint(condition=models.Q(('payload_days__range', (1, 36500)), ('stub_days__range', (1, 36500)), ('text_days__range', (1, 36500))), name='schedule_has_sound_periods', violation_error_message='A period is 1 to 36,500 days, or empty.'),
            ),
            migrations.AddConstraint(
                model_name='schedule',
                constraint=models.CheckConstraint(condition=models.Q(('stub_days', None), models.Q(('stub_days__gte', models.F('text_days')), ('text_days__isnull', False)), _connector='OR'), name='stubs_outlast_text', violation_error_message='Stubs cannot expire before the text does.'),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='schedule',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF true THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows never change'; END IF; RETURN NEW;", hash='f511e1087ab04ae3dcf7492b450899fb84ed5e4a', operation='UPDATE', pgid='pgtrigger_frozen_07486', table='archive_schedule', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='schedule',
                trigger=pgtrigger.compiler.Trigger(name='no_delete', sql=lineage.triggers.RuleSql(condition='WHEN (true)', func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows are never deleted';", hash='a3ae20f244ea7654bc3a6de5a769cb7e8c58b550', operation='DELETE', pgid='pgtrigger_no_delete_4ee14', table='archive_schedule', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='schedule',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='05cad15c9fe062ee84a3c2bcb4dbf967211148e6', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_d644b', table='archive_schedule', when='BEFORE')),
            ),
            migrations.AddIndex(
                model_name='stub',
                index=models.Index(fields=['organization', 'idle_since'], name='stubs_by_age'),
            ),
            migrations.AddIndex(
                model_name='stub',
                index=models.Index(fields=['organization', 'thread_key'], name='stubs_by_thread'),
            ),
            migrations.AddConstraint(
                model_name='stub',
                constraint=lineage.fields.CascadeConstraint(field='subject', name='stub_goes_with_subject'),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='stub',
                trigger=pgtrigger.compiler.Trigger(name='hold_stops_deletion', sql=lineage.triggers.RuleSql(func="\n                    IF (SELECT held FROM lineage_subject WHERE id = OLD.subject_id FOR SHARE)\n                    THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': the subject is on hold'; END IF;\n                    RETURN OLD;\n                ", hash='3a78d6b4ee7826e96ccc3fdf9bb2724c91291b89', operation='DELETE', pgid='pgtrigger_hold_stops_deletion_4ea25', table='archive_stub', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='stub',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF true THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows never change'; END IF; RETURN NEW;", hash='8ceac67eef062c8a5569112b56f73fbd567d1e66', operation='UPDATE', pgid='pgtrigger_frozen_a7f40', table='archive_stub', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='stub',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='b993ccac63bf16021e6be83b2771a7cdf66fa4c1', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_3e1f2', table='archive_stub', when='BEFORE')),
            ),
            migrations.AddIndex(
                model_name='finding',
                index=models.Index(fields=['verification'], name='findings_by_verification'),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='finding',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF true THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows never change'; END IF; RETURN NEW;", hash='75418d43d8ccd01855c7661ac6a6b95ce1b8be3e', operation='UPDATE', pgid='pgtrigger_frozen_5787f', table='archive_finding', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='finding',
                trigger=pgtrigger.compiler.Trigger(name='no_delete', sql=lineage.triggers.RuleSql(condition='WHEN (true)', func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows are never deleted';", hash='8948f82889b1ab60556b22e3dd9b0c6ab724bc6f', operation='DELETE', pgid='pgtrigger_no_delete_e7360', table='archive_finding', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='finding',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='2420ed423313c52b5e99e139d2431b0ee1f2cef0', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_0a878', table='archive_finding', when='BEFORE')),
            ),
            migrations.AddIndex(
                model_name='salt',
                index=models.Index(condition=models.Q(('thread', None), _negated=True), fields=['thread'], name='salts_by_thread'),
            ),
            migrations.AddIndex(
                model_name='salt',
                index=models.Index(condition=models.Q(('subject', None), _negated=True), fields=['subject'], name='salts_by_subject'),
            ),
            migrations.AddIndex(
                model_name='salt',
                index=models.Index(condition=models.Q(('stub', None), _negated=True), fields=['stub'], name='salts_by_stub'),
            ),
            migrations.AddConstraint(
                model_name='salt',
                constraint=lineage.fields.CascadeConstraint(field='thread', name='salt_goes_with_thread'),
            ),
            migrations.AddConstraint(
                model_name='salt',
                constraint=lineage.fields.CascadeConstraint(field='subject', name='salt_goes_with_subject'),
            ),
            migrations.AddConstraint(
                model_name='salt',
                constraint=lineage.fields.CascadeConstraint(field='stub', name='salt_goes_with_stub'),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='salt',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF true THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows never change'; END IF; RETURN NEW;", hash='888c43e96be284fdf90870459f02f351d798f14a', operation='UPDATE', pgid='pgtrigger_frozen_e78c6', table='archive_salt', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='salt',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='9eca98010a797121ffe7375db3ef919382332951', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_5dda6', table='archive_salt', when='BEFORE')),
            ),
        ),
    ]
